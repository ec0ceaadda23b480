"""Real front proxies on port 8080, using the snippets in tools/proxies."""

import os
import shutil
import subprocess

import pytest

from support.client import eventually, get
from support.daemon import ROOT

SNIPPETS = ROOT / "tools/proxies"
FRONT = {"shim.upstream": None, "hook.listen": "127.0.0.1:8081"}


def nginx_site(snippets=SNIPPETS, server="", location=""):
    return f"""
        include {snippets}/nginx/edgelimit-http.conf;
        server {{
            listen 8080;
            {server}
            include {snippets}/nginx/edgelimit-server.conf;
            location / {{
                include {snippets}/nginx/edgelimit-location.conf;
                {location}
                proxy_pass http://127.0.0.1:5200;
            }}
            location /private {{
                include {snippets}/nginx/edgelimit-location.conf;
                deny all;
            }}
        }}"""


def start_caddy(spawn, folder, snippets, more, site=""):
    (folder / "Caddyfile").write_text(
        f"{{\nadmin off\n}}\nimport {snippets}/edgelimit.caddy\n{more}\n"
        f":8080 {{\n{site}\nroute {{\nimport edgelimit\nreverse_proxy 127.0.0.1:5200\n}}\n}}\n"
    )
    spawn(
        "caddy",
        "run",
        port=8080,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "HOME": str(folder)},
    )


def start_traefik(spawn, folder, snippets, balancer=None):
    if not shutil.which("traefik"):
        pytest.skip("traefik is not on the PATH")
    (folder / "dynamic").mkdir()
    shutil.copy(snippets / "traefik.yaml", folder / "dynamic")
    (folder / "dynamic/site.yaml").write_text(
        """http:
      routers: {api: {rule: "PathPrefix(`/`)", service: api, middlewares: [%s@file]}}
      services: {api: {loadBalancer: {servers: [{url: "http://127.0.0.1:5200"}]}}}"""
        % ("edgelimit-behind-proxy" if balancer else "edgelimit")
    )
    spawn(
        "traefik",
        "--entrypoints.web.address=:8080",
        *([f"--entrypoints.web.forwardedHeaders.trustedIPs={balancer}"] if balancer else []),
        "--providers.file.directory=dynamic",
        "--global.checknewversion=false",
        port=8080,
    )
    eventually(lambda: get("/").status != 404)


def start_front(name, request, snippets=SNIPPETS, more="", server="", balancer=None):
    """`more` and `server` go at the top level and in the site; Traefik trusts `balancer`."""
    spawn, folder, upstream = map(request.getfixturevalue, ("spawn", "folder", "upstream"))
    if name == "nginx":
        request.getfixturevalue("nginx")(more + nginx_site(snippets, server), 8080)
    elif name == "caddy":
        start_caddy(spawn, folder, snippets, more, server)
    else:
        start_traefik(spawn, folder, snippets, balancer)
    upstream.seen.clear()
