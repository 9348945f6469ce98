apiVersion: v2
name: weir
description: A global rate limit service for Envoy
type: application
# Both are the version in Cargo.toml.
version: 0.2.0
appVersion: 0.2.0
# The first with a disruption budget's unhealthyPodEvictionPolicy.
kubeVersion: ">=1.27.0-0"
keywords: [envoy, rate-limit]
