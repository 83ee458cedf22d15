{{- range $name, $own := .Values.jobs }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $.Release.Name }}-job-{{ $name }}
spec:
  backoffLimit: 0
  template: {{- include "virtgpud.guestPod" (dict "root" $ "name" $name "own" $own "component" "job") | nindent 4 }}
{{- end }}
