# Envoy on 127.0.0.1:10000, limited by the Weir on 127.0.0.1:8081.
static_resources:
  listeners:
    - name: front
      address: { socket_address: { address: 127.0.0.1, port_value: 10000 } }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: front
                # The caller's address is that of its connection, not one that it claims in x-forwarded-for.
                # Behind a load balancer, also set xff_num_trusted_hops.
                use_remote_address: true
                # So that a limit on /exports also holds for /a/../exports, //exports, /%65xports and /%2Fexports.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        - { match: { prefix: / }, route: { cluster: backend } }
                      # Each fact about a request is sent once, and any limit in rules.yaml can read it.
                      rate_limits:
                        # In production, use a header that your authentication sets.
                        - actions:
                            - request_headers: { header_name: x-client, descriptor_key: client }
                        # An IPv6 caller has a whole /64 to choose from, so that counts as one address.
                        - actions:
                            - masked_remote_address: { v6_prefix_mask_len: 64 }
                        - actions:
                            - request_headers: { header_name: ":path", descriptor_key: path }
                        - actions:
                            - request_headers: { header_name: ":method", descriptor_key: method }
                http_filters:
                  # Keeps one address's flood from using up the cluster's max_requests. Keep it above your own limits.
                  - name: flood_guard
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit
                      stat_prefix: flood_guard
                      filter_enabled: { default_value: { numerator: 100 } }
                      filter_enforced: { default_value: { numerator: 100 } }
                      rate_limits: [{ actions: [{ masked_remote_address: { v6_prefix_mask_len: 64 } }] }]
                      descriptors:
                        - entries: [{ key: masked_remote_address }]
                          token_bucket: { max_tokens: 400, tokens_per_fill: 200, fill_interval: 1s }
                      max_dynamic_descriptors: 10000
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: api
                      # Long enough for a busy Weir to answer a burst. Envoy admits a request whose answer is later.
                      timeout: 2s
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: { envoy_grpc: { cluster_name: weir } }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

    # Stands in for your service. Remove it once the cluster `backend` points there.
    - name: backend
      address: { socket_address: { address: 127.0.0.1, port_value: 10001 } }
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: backend
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        - { match: { prefix: / }, direct_response: { status: 200 } }
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: weir
      # A call past this many fails at once, and failure_mode_deny decides its request. It is more than
      # flood_guard lets one address send within the timeout. Weir's docs/overload.md has the reasons.
      circuit_breakers:
        thresholds: [{ max_requests: 1024 }]
      connect_timeout: 1s
      # gRPC needs HTTP/2.
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: { http2_protocol_options: {} }
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 8081 } } }
    - name: backend
      connect_timeout: 1s
      load_assignment:
        cluster_name: backend
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 10001 } } }
