"""TLS towards clients: versions, resumption, SNI and client certificates."""

import datetime
import ssl
import time
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from support.certs import Authority
from support.client import ask, connect, get


def common_name(connection):
    return connection.getpeercert()["subject"][0][0][1]


@pytest.mark.quick
@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_both_tls_versions_work_and_resume(start_with_tls, authority, version):
    start_with_tls()
    context = authority.client_context()
    context.minimum_version = context.maximum_version = version
    with connect(port=8443, tls=context) as first:
        assert ask(first).upstream_header("X-Forwarded-Proto") == ["https"]
        session = first.session
    with context.wrap_socket(
        connect(port=8443), server_hostname="localhost", session=session
    ) as second:
        assert ask(second).status == 200 and second.session_reused


@pytest.mark.quick
def test_sni_chooses_the_certificate_and_reload_replaces_it(start_with_tls, authority):
    extra = [authority.issue("wild", "DNS:*.shop.test"), authority.issue("pay.shop.test")]
    daemon = start_with_tls(
        tables="".join(
            f'[[shim.tls.certificates]]\ncert = "{cert}"\nkey = "{key}"\n' for cert, key in extra
        )
    )
    context = authority.client_context()
    for name, expected in [
        ("localhost", "localhost"),
        ("a.shop.test", "wild"),
        ("PAY.shop.test", "pay.shop.test"),
    ]:
        with connect(port=8443, tls=context, name=name) as connection:
            assert common_name(connection) == expected
    with connect(port=8443, tls=context) as before:
        authority.localhost()
        daemon.ctl("reload")
        with connect(port=8443, tls=context) as after:
            assert after.getpeercert()["serialNumber"] != before.getpeercert()["serialNumber"]
        assert ask(before).status == 200
    (authority.folder / "localhost.key").write_text("not a key")
    assert "localhost.key" in daemon.refuses("reload")
    assert get(port=8443, tls=context).status == 200


def test_a_client_certificate_is_a_principal(start_with_tls, authority):
    start_with_tls({"shim.tls.client_ca": authority.cert})
    replies = [
        get(port=8443, tls=authority.client_context(authority.issue("batch"))) for _ in range(4)
    ]
    assert [reply.status for reply in replies] == [200, 200, 200, 429]
    assert replies[0].upstream_header("X-Edgelimit-Principal") == ["cert:batch"]
    assert (
        get(port=8443, tls=authority.client_context()).upstream_header("X-Edgelimit-Principal")
        == []
    )
    with pytest.raises(OSError):
        get(
            port=8443,
            tls=authority.client_context(Authority(authority.folder, "rogue").issue("batch")),
        )


def test_the_most_specific_common_name_is_the_principal(start_with_tls, authority):
    start_with_tls({"shim.tls.client_ca": authority.cert})
    identity = authority.issue("alice", options=["-subj", "/DC=corp/CN=Users/CN=alice"])
    reply = get(port=8443, tls=authority.client_context(identity))
    assert reply.upstream_header("X-Edgelimit-Principal") == ["cert:alice"]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_resuming_a_session_does_not_outlast_its_certificate(start_with_tls, authority, version):
    start_with_tls({"shim.tls.client_ca": authority.cert})
    cert, key = map(Path, authority.issue("brief"))
    model = x509.load_pem_x509_certificate(cert.read_bytes())
    end = int(time.time()) + 4
    brief = x509.CertificateBuilder(
        model.issuer,
        model.subject,
        model.public_key(),
        1,
        model.not_valid_before,
        datetime.datetime.utcfromtimestamp(end),
    ).sign(
        serialization.load_pem_private_key(Path(authority.key).read_bytes(), None), hashes.SHA256()
    )
    cert.write_bytes(brief.public_bytes(serialization.Encoding.PEM))
    context = authority.client_context((cert, key))
    context.maximum_version = version

    def visit(session):
        with context.wrap_socket(
            connect(port=8443), server_hostname="localhost", session=session
        ) as each:
            assert ask(each).upstream_header("X-Edgelimit-Principal") == ["cert:brief"]
            assert each.session_reused == (session is not None)
            return each.session

    resumed = visit(visit(None))
    time.sleep(end + 1 - time.time())
    with pytest.raises(OSError):
        visit(resumed)
