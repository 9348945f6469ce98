# Checks each request against a shared pool, and reports how busy the backend said its workers were.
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
                # So that neither /checkout/../search nor /checkout%2F..%2Fsearch is taken for a critical request.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        - match: { path_separated_prefix: /checkout }
                          metadata: { filter_metadata: { weir: { priority: critical } } }
                          route: { cluster: backend, timeout: 2s }
                        - match: { prefix: / }
                          route: { cluster: backend, timeout: 2s }
                # Shedding is the service's trouble and gets 503. Any other limit's refusal keeps its 429.
                local_reply_config:
                  mappers:
                    - status_code: 503
                      filter:
                        metadata_filter:
                          match_if_key_not_found: false
                          matcher:
                            filter: envoy.filters.http.ratelimit
                            path: [{ key: pool_cause }]
                            value: { string_match: { safe_regex: { regex: adapt|priorities|full } } }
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
                          token_bucket: { max_tokens: 1000, tokens_per_fill: 1000, fill_interval: 1s }
                      max_dynamic_descriptors: 10000
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: utilisation
                      # Long enough for a busy Weir to answer a burst. Envoy admits a request whose answer is later.
                      timeout: 2s
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: { envoy_grpc: { cluster_name: weir } }
                      rate_limits:
                        - actions:
                            - { generic_key: { descriptor_key: backend, descriptor_value: shop } }
                            - metadata:
                                descriptor_key: priority
                                source: ROUTE_ENTRY
                                metadata_key: { key: weir, path: [{ key: priority }] }
                                default_value: normal
                        # The report, in percent. A response without the header, such as a timeout, counts as 100.
                        - apply_on_stream_done: true
                          hits_addend:
                            format: >-
                              %CEL('x-utilisation' in response.headers
                              ? int(double(response.headers['x-utilisation']) * 100.0) : 100)%
                          actions:
                            - metadata:
                                descriptor_key: weir_ticket
                                metadata_key: { key: envoy.filters.http.ratelimit, path: [{ key: ticket.utilisation }] }
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
    # Stands in for your service.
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
                        - match: { prefix: / }
                          direct_response: { status: 200, body: { inline_string: "ok\n" } }
                          response_headers_to_add:
                            - header: { key: x-utilisation, value: "%REQ(x-pretend)%" }
                http_filters:
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: weir
      # A call past this many fails at once, and failure_mode_deny decides its request. It is more than
      # flood_guard lets one address send within the timeout. Weir's docs/overload.md has the reasons.
      circuit_breakers:
        thresholds: [{ max_requests: 4096, max_pending_requests: 4096 }]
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
      load_assignment:
        cluster_name: backend
        endpoints:
          - lb_endpoints:
              - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: 10001 } } }
