"""A real browser can read a refusal from another origin."""

import re
import subprocess


def test_a_page_in_chromium_reads_the_refusal(start_with_tls, upstream, folder):
    start_with_tls({"responses.cors_origins": ["http://127.0.0.1:5200"]})
    page = b"""<body><script>(async () => {
        const seen = [];
        for (let n = 0; n < 4; n++) {
            const reply = await fetch("https://localhost:8443/api/x" + Math.min(n, 2), {headers: {"X-App": "1"}});
            seen.push(reply.status + "/" + reply.headers.get("Retry-After"));
        }
        document.body.textContent = seen.join(" ");
    })().catch(error => document.body.textContent = error)</script>"""
    upstream.routes["/page"] = lambda handler: handler.reply(
        200, page, [("Content-Type", "text/html")]
    )
    shown = subprocess.run(
        [
            "chromium",
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            "--no-first-run",
            "--no-proxy-server",
            "--ignore-certificate-errors",
            f"--user-data-dir={folder}/profile",
            "--virtual-time-budget=10000",
            "--dump-dom",
            "http://127.0.0.1:5200/page",
        ],
        capture_output=True,
        text=True,
        timeout=90,
    ).stdout
    assert re.search(r"<body>200/null 200/null 200/null 429/\d+</body>", shown), shown
    assert [method for method, target, _ in upstream.seen if "/api/" in target] == [
        "OPTIONS",
        "GET",
    ] * 3
