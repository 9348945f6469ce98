# Traefik asks Weir before each request, through forwardAuth. Only a refusal has the RateLimit headers, since Traefik
# cannot copy a check's headers to the backend's response.
#
# Put your page's origin in place of https://app.example.
# Uncomment the line marked `auth` to take the organisation from an authentication service and not from the client.
#
# When Weir is down, requests are refused with a 500, and Weir's own 503 reaches the client. forwardAuth cannot fail
# open, and waits 30 s for a Weir that hangs.
http:
  middlewares:
    # A balancer passes on whatever a client put in these three. Without them, forwardAuth takes the request's own.
    unclaimed:
      headers:
        customRequestHeaders: { X-Forwarded-Host: "", X-Forwarded-Method: "", X-Forwarded-Uri: "" }
    # A browser lets a page of another origin read an answer, even a 429, only if these headers allow it.
    cors:
      headers:
        accessControlAllowOriginList: [https://app.example]
        accessControlAllowMethods: [GET, POST, PUT, PATCH, DELETE]
        accessControlAllowHeaders: [Authorization, Content-Type, X-Org-Id]
        accessControlExposeHeaders: [RateLimit-Limit, RateLimit-Remaining, RateLimit-Reset, Retry-After]
        addVaryHeader: true
    auth:
      forwardAuth:
        address: http://127.0.0.1:9100
        authResponseHeaders: [X-Org-Id]
        trustForwardHeader: false
        maxResponseBodySize: 65536
    weir:
      forwardAuth:
        address: http://127.0.0.1:8080/auth/api
        trustForwardHeader: true # Keeps the address that the balancer gave. It is safe only after `unclaimed`.
        maxResponseBodySize: 65536
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares:
        - cors
        #auth - auth
        - unclaimed
        - weir
      service: backend
  services:
    backend:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:9000
