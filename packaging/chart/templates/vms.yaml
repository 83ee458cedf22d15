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
{{- end }}
---
# All VMs have one token, so none may reach another's viewer.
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
---
{{- $name := printf "%s-viewers" .Release.Name }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
data:
  {{- with (lookup "v1" "Secret" .Release.Namespace $name).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $certificate := genSelfSignedCert "virtgpud-vm" nil (list "virtgpud-vm") 3650 }}
  token: {{ randAlphaNum 32 | b64enc }}
  tls.crt: {{ $certificate.Cert | b64enc }}
  tls.key: {{ $certificate.Key | b64enc }}
  {{- end }}
