# Traefik's static configuration. The limit is in routes.yaml.
entryPoints:
  web:
    address: ":10000"
    http:
      # A backend may read an escaped slash as a slash, so /%2Fexports would pass a limit on /exports.
      encodedCharacters: { allowEncodedSlash: false, allowEncodedBackSlash: false }
providers:
  file:
    filename: routes.yaml
global:
  checkNewVersion: false
  sendAnonymousUsage: false
