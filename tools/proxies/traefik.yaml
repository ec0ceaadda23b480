# Dynamic configuration for Traefik's file provider. Add "edgelimit@file" to a router's middlewares.
#
# Behind a CDN or balancer, do all three of these, or its clients are one source:
#   - list it in edgelimit's clients.trusted_proxies;
#   - list it in the static configuration, in entryPoints.NAME.forwardedHeaders.trustedIPs;
#   - use "edgelimit-behind-proxy@file" in place of "edgelimit@file".
#
# Traefik relays a refusal whole. It cannot copy headers from the hook to an admitted response, so
# clients see X-RateLimit-* only on a 429.
#
# While edgelimitd is down, guarded routers answer 500: they fail closed. While it is frozen they do
# so after 30 seconds, which is fixed in Traefik; timeout=30 below only tells edgelimit of it. To
# fail sooner or to fail open, use a failover service in place of this middleware: edgelimit's shim
# as the main service, with a health check, and the application as its fallback.
http:
  middlewares:
    edgelimit:
      forwardAuth:
        address: http://127.0.0.1:8081/check?timeout=30
        trustForwardHeader: false
        # Removes the client's headers that match, then copies edgelimit's. Many frameworks read an
        # underscore as a dash.
        authResponseHeadersRegex: "(?i)^x[-_]edgelimit[-_]"

    edgelimit-behind-proxy:
      chain:
        middlewares: [edgelimit-own-target, edgelimit-with-hops]

    # trustForwardHeader believes these too, and a balancer passes them on from its clients.
    edgelimit-own-target:
      headers:
        customRequestHeaders:
          X-Forwarded-Method: ""
          X-Forwarded-Host: ""
          X-Forwarded-Uri: ""

    # Never use this one alone.
    edgelimit-with-hops:
      forwardAuth:
        address: http://127.0.0.1:8081/check?timeout=30
        trustForwardHeader: true
        # Gives the application back the header that was removed above, with the request's own host.
        authResponseHeaders: [X-Forwarded-Host]
        authResponseHeadersRegex: "(?i)^x[-_]edgelimit[-_]"
