{{- if .Values.disruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "shoal.name" . }}-workers
  labels:
    {{- include "shoal.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ int .Values.disruptionBudget.maxUnavailable }}
  # So that a quarantined worker's node can be emptied for repair.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "shoal.selector" . | nindent 6 }}
      app.kubernetes.io/component: worker
{{- end }}
