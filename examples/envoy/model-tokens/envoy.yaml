# Reserves an estimate before a model call, and reports what the response says that it cost.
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
                        # A request without both headers would meet no limit, so it does not reach the model.
                        - match:
                            prefix: /
                            headers: [{ name: x-team, present_match: true }, { name: x-model, present_match: true }]
                          route: { cluster: backend }
                        - match: { prefix: / }
                          direct_response: { status: 400, body: { inline_string: "send x-team and x-model\n" } }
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
                  # These three put the model's name, the request's max_tokens and a stream's count in the metadata `model`.
                  - name: envoy.filters.http.header_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_to_metadata.v3.Config
                      request_rules: [{ header: x-model, on_header_present: { metadata_namespace: model, key: name } }]
                  - name: envoy.filters.http.json_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.json_to_metadata.v3.JsonToMetadata
                      request_rules:
                        rules:
                          - selectors: [{ key: max_tokens }]
                            on_present: { metadata_namespace: model, key: max_tokens, type: NUMBER }
                  - name: envoy.filters.http.sse_to_metadata
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.sse_to_metadata.v3.SseToMetadata
                      response_rules:
                        content_parser:
                          name: envoy.content_parsers.json
                          typed_config:
                            "@type": type.googleapis.com/envoy.extensions.content_parsers.json.v3.JsonContentParser
                            rules:
                              - rule:
                                  selectors: [{ key: usage }, { key: total_tokens }]
                                  on_present: { metadata_namespace: model, key: tokens, type: NUMBER }
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: models
                      # Long enough for a busy Weir to answer a burst.
                      timeout: 2s
                      # These calls cost money, so a request is refused if no Weir answers.
                      failure_mode_deny: true
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service: { envoy_grpc: { cluster_name: weir } }
                      rate_limits:
                        # Before the request: reserve the estimates. Envoy drops a descriptor whose cost is missing or out
                        # of range, so a caller with no usable max_tokens sends 0, which takes the rule's `reserve`.
                        - hits_addend:
                            format: >-
                              %CEL('max_tokens' in metadata.filter_metadata.model &&
                              metadata.filter_metadata.model.max_tokens >= 1.0 && metadata.filter_metadata.model.max_tokens <= 1e9
                              ? int(metadata.filter_metadata.model.max_tokens) : 0)%
                          actions:
                            - &team { request_headers: { header_name: x-team, descriptor_key: team } }
                            - { request_headers: { header_name: x-model, descriptor_key: model } }
                        - actions:
                            - *team
                            - { generic_key: { descriptor_key: budget, descriptor_value: daily } }
                        # After the response: the ticket and the real cost, from the stream or else from a header. An
                        # error costs nothing. With no count, as after a timeout or a hang-up, the estimate stays charged.
                        - apply_on_stream_done: true
                          hits_addend:
                            format: >-
                              %CEL(response.code >= 400 && response.code != 504 ? 0 :
                              ('tokens' in metadata.filter_metadata.model
                              ? int(metadata.filter_metadata.model.tokens) : int(response.headers['x-tokens-used'])))%
                          actions:
                            - &ticket
                              metadata:
                                descriptor_key: weir_ticket
                                metadata_key: { key: envoy.filters.http.ratelimit, path: [{ key: ticket.models }] }
                            - generic_key: { descriptor_key: weir_limit, descriptor_value: tokens }
                        # The prices are in millionths of a dollar for a token, since a cost is a whole number.
                        - apply_on_stream_done: true
                          hits_addend:
                            format: >-
                              %CEL(response.code >= 400 && response.code != 504 ? 0 :
                              ('tokens' in metadata.filter_metadata.model
                              ? int(metadata.filter_metadata.model.tokens) : int(response.headers['x-tokens-used']))
                              * (metadata.filter_metadata.model.name == 'small' ? 1 : 15))%
                          actions:
                            - *ticket
                            - generic_key: { descriptor_key: weir_limit, descriptor_value: money }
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
                            - header: { key: x-tokens-used, value: "2500" }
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
