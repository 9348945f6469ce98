# The static configuration, for Traefik 3.6.9 or later. The limit is in routes.yaml.
entryPoints:
  web:
    address: ":10000"
    # Behind a load balancer, put its range here, and give Weir WEIR_TRUSTED_PROXIES=2.
    forwardedHeaders: { trustedIPs: [192.0.2.0/24] }
    http:
      # A backend may read an escaped slash as a slash, so /%2Fexports would pass a limit on /exports.
      encodedCharacters: { allowEncodedSlash: false, allowEncodedBackSlash: false }
providers:
  file:
    filename: routes.yaml
global:
  checkNewVersion: false
  sendAnonymousUsage: false
