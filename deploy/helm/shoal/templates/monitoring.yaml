{{- $name := include "shoal.name" . }}
{{- $monitoring := .Values.monitoring }}
{{- $labels := merge (include "shoal.labels" . | fromYaml) $monitoring.labels }}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels:
      {{- include "shoal.selector" . | nindent 6 }}
      app.kubernetes.io/component: api
  endpoints:
    - port: http
      path: /metrics
      interval: {{ $monitoring.interval }}
      {{- with .Values.auth.tlsSecret }}
      scheme: https
      tlsConfig:
        serverName: {{ include "shoal.coordinatorHost" $ }}
        ca:
          secret: {name: {{ quote . }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  shoal.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
