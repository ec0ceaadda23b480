"""A throwaway certificate authority."""

import ssl
import subprocess


class Authority:
    def __init__(self, folder, name="ca"):
        self.folder = folder
        self.cert, self.key = self._make(name, [])

    def _make(self, name, options, seconds_left=None):
        cert, key = (str(self.folder / f"{name}.{suffix}") for suffix in ("pem", "key"))
        days = 90
        clock = [] if seconds_left is None else ["faketime", "-f", f"{seconds_left - days * 86400:+}"]
        subprocess.run(
            [
                *clock,
                "openssl",
                "req",
                "-x509",
                "-newkey",
                "ec",
                "-pkeyopt",
                "ec_paramgen_curve:P-256",
                "-nodes",
                "-days",
                str(days),
                "-subj",
                f"/CN={name}",
                "-out",
                cert,
                "-keyout",
                key,
                *options,
            ],
            check=True,
            capture_output=True,
        )
        return cert, key

    def issue(self, name, alternatives=None, options=(), seconds_left=None):
        return self._make(
            name,
            [
                "-CA",
                self.cert,
                "-CAkey",
                self.key,
                "-addext",
                "basicConstraints=CA:FALSE",
                "-addext",
                f"subjectAltName={alternatives or 'DNS:' + name}",
                *options,
            ],
            seconds_left,
        )

    def localhost(self):
        return self.issue("localhost", "DNS:localhost,IP:127.0.0.1")

    def client_context(self, identity=None, protocols=("http/1.1",)):
        context = ssl.create_default_context(cafile=self.cert)
        context.set_alpn_protocols(list(protocols))
        if identity:
            context.load_cert_chain(*identity)
        return context

    def server_context(self, identity=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*(identity or self.localhost()))
        return context

    def shim_settings(self):
        cert, key = self.localhost()
        return {
            "shim.listen": ["127.0.0.1:8080"],
            "shim.tls.listen": ["127.0.0.1:8443"],
            "shim.tls.cert": cert,
            "shim.tls.key": key,
        }
