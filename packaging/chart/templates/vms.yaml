{{- range $name, $own := .Values.vms }}
{{- $vm := dict "root" $ "name" $name "own" $own "component" "vm" }}
---
# A StatefulSet never runs two of its Pod, which would share a disk.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $.Release.Name }}-vm-{{ $name }}
spec:
  serviceName: ""
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "virtgpud.labels" $vm | nindent 6 }}
  template: {{- include "virtgpud.guestPod" $vm | nindent 4 }}
---
# The gateway fills it in, so that this chart's output holds nothing random.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "virtgpud.secret" $vm }}
{{- end }}
---
# Only the gateway has any business with a VM's viewer.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name }}-vms
spec:
  podSelector:
    matchLabels: {{- include "virtgpud.labels" (dict "root" . "component" "vm") | nindent 6 }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "virtgpud.labels" (dict "root" . "component" "gateway") | nindent 14 }}
