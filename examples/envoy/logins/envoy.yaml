# Reserves one failure for each request to /login, and reports afterwards whether it was one.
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
                # So that /a/../login, //login, /%6cogin and /%2Flogin count as /login.
                normalize_path: true
                merge_slashes: true
                path_with_escaped_slashes_action: UNESCAPE_AND_REDIRECT
                route_config:
                  virtual_hosts:
                    - name: all
                      domains: ["*"]
                      routes:
                        - match: { prefix: /login, case_sensitive: false }
                          route: { cluster: backend }
                          # Tells the backend that this account is being guessed at.
                          request_headers_to_remove: [x-login-suspect]
                          request_headers_to_add:
                            - header:
                                key: x-login-suspect
                                value: "%DYNAMIC_METADATA(envoy.filters.http.ratelimit:shadow_refused_by)%"
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                # Before the request. An IPv6 caller has a whole /64 to choose from, so that counts as one.
                                - actions:
                                    - &address { masked_remote_address: { v6_prefix_mask_len: 64 } }
                                - actions:
                                    - *address
                                    - &account { request_headers: { header_name: x-account, descriptor_key: account } }
                                - actions: [*account]
                                # After the response: the ticket, which settles all three. A success and a fault of the
                                # backend cost nothing. All else is a failure, even a caller that hangs up.
                                - apply_on_stream_done: true
                                  hits_addend: { format: "%CEL(response.code / 100 in [2, 5] ? 0 : 1)%" }
                                  actions:
                                    - metadata:
                                        descriptor_key: weir_ticket
                                        metadata_key: { key: envoy.filters.http.ratelimit, path: [{ key: ticket.logins }] }
                                # An account whose password was right does not count as stuffing.
                                - apply_on_stream_done: true
                                  hits_addend: { format: "%CEL(response.code / 100 in [2, 5] ? 1 : 0)%", is_negative_hits: true }
                                  actions:
                                    - generic_key: { descriptor_key: weir_limit, descriptor_value: stuffing }
                                    - *address
                                    - *account
                        - match: { prefix: / }
                          route: { cluster: backend }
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
                      domain: logins
                      # Long enough for a busy Weir to answer a burst.
                      timeout: 2s
                      # If no Weir answers, a login is refused. Other routes make no call, so they are not affected.
                      failure_mode_deny: true
                      status_on_error: { code: ServiceUnavailable }
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: { envoy_grpc: { cluster_name: weir } }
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
                        - match:
                            prefix: /login
                            headers: [{ name: x-password, string_match: { exact: right } }]
                          direct_response: { status: 200, body: { inline_string: "welcome\n" } }
                        - match: { prefix: /login }
                          direct_response: { status: 401, body: { inline_string: "wrong password\n" } }
                        - match: { prefix: / }
                          direct_response: { status: 200, body: { inline_string: "ok\n" } }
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
