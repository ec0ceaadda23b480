"""A WSGI application that reads every body, and answers with as many bytes as the query asks for."""

import hashlib


def answer_early(environ):
    yield b"begun"
    yield environ["wsgi.input"].read()


def application(environ, start_response):
    if environ["PATH_INFO"] == "/api/early":
        start_response("200 OK", [])
        return answer_early(environ)
    body = environ["wsgi.input"].read()
    size = int(environ["QUERY_STRING"] or 0)
    start_response("200 OK", [("X-Sha1", hashlib.sha1(body).hexdigest()), ("Content-Length", str(size))])
    return (bytes(min(size - sent, 1 << 16)) for sent in range(0, size, 1 << 16))
