{{- range $name, $own := .Values.jobs }}
{{- $pod := include "virtgpud.guestPod" (dict "root" $ "name" $name "own" $own "component" "job") }}
{{- $digest := sha256sum $pod | trunc 8 }}
{{- $jobName := printf "%s-job-%s" $.Release.Name $name }}
{{- /* A Job cannot be changed, so an upgrade replaces a changed one with one of another name. */}}
{{- if $.Release.IsUpgrade }}
{{- $earlier := lookup "batch/v1" "Job" $.Release.Namespace $jobName }}
{{- if ne $digest (dig "metadata" "annotations" "virtgpud/digest" "" $earlier) }}
{{- $jobName = printf "%s-%s" (trunc 54 $jobName) $digest }}
{{- end }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $jobName }}
  annotations:
    virtgpud/digest: {{ quote $digest }}
    # Argo CD renders every release as a first install, and replaces the Job by itself with this.
    argocd.argoproj.io/sync-options: Force=true,Replace=true
spec:
  backoffLimit: 0
  template: {{- $pod | nindent 4 }}
{{- end }}
