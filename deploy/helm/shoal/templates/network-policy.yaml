{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- range $name, $pool := include "shoal.pools" . | fromJson }}
{{- if and $pool.hostNetwork (not $policy.nodeCidrs) }}
{{- fail (printf "the pool %s has hostNetwork, so networkPolicy.nodeCidrs must list the nodes' networks" $name) }}
{{- end }}
{{- end }}
{{- $own := include "shoal.selector" . | fromYaml }}
{{- $members := list (dict "podSelector" (dict "matchLabels" $own)) }}
{{- $workers := list (dict "podSelector" (dict "matchLabels" (merge (dict "app.kubernetes.io/component" "worker") $own))) }}
{{- range $policy.nodeCidrs }}
{{- $members = append $members (dict "ipBlock" (dict "cidr" .)) }}
{{- $workers = append $workers (dict "ipBlock" (dict "cidr" .)) }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "shoal.name" . }}-coordinator
  labels:
    {{- include "shoal.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "shoal.selector" . | nindent 6 }}
      app.kubernetes.io/component: coordinator
  policyTypes: [Ingress]
  ingress:
    - from: {{ toJson $members }}
      ports: [{port: 7400}]
    {{- /* A rule with no peers would let everyone in. */}}
    {{- with $policy.clients }}
    - from: {{ toJson . }}
      ports: [{port: 7400}, {port: 7480}]
    {{- end }}
    {{- with $policy.scrapers }}
    - from: {{ toJson . }}
      ports: [{port: 7480}]
    {{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "shoal.name" . }}-workers
  labels:
    {{- include "shoal.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "shoal.selector" . | nindent 6 }}
      app.kubernetes.io/component: worker
  policyTypes: [Ingress]
  ingress:
    # Every port: links and NCCL both choose theirs as they start.
    - from: {{ toJson $workers }}
{{- end }}
