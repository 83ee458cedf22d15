{{- define "virtgpud.labels" -}}
app.kubernetes.io/name: virtgpud
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- with .name }}
virtgpud/name: {{ . | quote }}
{{- end }}
{{- end }}

{{- define "virtgpud.podSecurity" -}}
runAsNonRoot: true
runAsUser: 65534
runAsGroup: 65534
fsGroup: 65534
fsGroupChangePolicy: OnRootMismatch
seccompProfile: { type: RuntimeDefault }
{{- end }}

{{- define "virtgpud.container" -}}
image: {{ .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* The Secret with a VM's token and certificate. It takes the root and the VM's name. */}}
{{- define "virtgpud.secret" -}}
{{ .root.Release.Name }}-vm-{{ .name }}
{{- end }}

{{/* The Pod of a VM or a Job. It takes the root, the name, the component and its own values. */}}
{{- define "virtgpud.guestPod" -}}
{{- range $key, $_ := .own }}
{{- if not (hasKey $.root.Values.defaults $key) }}
{{- fail (printf "%s has the unknown key %s; values.yaml lists them under defaults" $.name $key) }}
{{- end }}
{{- end }}
{{- $it := mergeOverwrite (deepCopy .root.Values.defaults) (.own | default dict) }}
{{- $isVm := eq .component "vm" }}
{{- $memory := int $it.memoryMiB }}
{{- $words := list (ternary "qemu" "run" (not (empty $it.disk))) (printf "--name=%s" .name) }}
{{- if $it.gpu }}
{{- $words = append $words "--renderer=gpu" }}
{{- end }}
{{- if $isVm }}
{{- $words = concat $words (list "--web=[::]:8443" "--tls-cert=/secrets/tls.crt" "--tls-key=/secrets/tls.key" "--web-token-file=/secrets/token") }}
{{- end }}
{{- if $it.disk }}
{{- if not $it.claim }}{{ fail (printf "%s has a disk, and so needs a claim" .name) }}{{ end }}
{{- if $it.rootImage }}{{ fail (printf "%s has a disk, and so cannot have a rootImage" .name) }}{{ end }}
{{- $cpu := ternary (list "-accel" "kvm" "-cpu" "host") (list "-cpu" "max") (not (empty $it.kvm)) }}
{{- $drive := printf "file=%s,if=virtio" (replace "," ",," $it.disk) }}
{{- $words = concat $words (list "--desktop" "--no-window") $it.options (list "--" "-m" (printf "%dM" $memory) "-smp" (toString $it.cpus) "-drive" $drive) $cpu $it.qemuOptions }}
{{- else }}
{{- if not (or $isVm $it.command) }}{{ fail (printf "the job %s needs a command" .name) }}{{ end }}
{{- if $it.rootImage }}
{{- if not $it.command }}{{ fail (printf "%s has a rootImage, and so needs a command" .name) }}{{ end }}
{{- $words = append $words (printf "--root-image=%s" $it.rootImage) }}
{{- end }}
{{- $words = concat $words (list (printf "--memory=%dM" $memory) (printf "--cpus=%v" $it.cpus)) $it.options }}
{{- $words = concat $words (ternary (list "--desktop=wayland" "--" "weston-terminal") (prepend $it.command "--") (empty $it.command)) }}
{{- end -}}
metadata:
  labels: {{- include "virtgpud.labels" . | nindent 4 }}
  {{- if $isVm }}
  annotations:
    virtgpud/secret: {{ include "virtgpud.secret" . }}
  {{- end }}
spec:
  {{- with $it.runtimeClassName }}
  runtimeClassName: {{ quote . }}
  {{- end }}
  restartPolicy: {{ ternary "Always" "Never" $isVm }}
  automountServiceAccountToken: false
  enableServiceLinks: false
  terminationGracePeriodSeconds: 120
  imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
  nodeSelector: {{ toJson $it.nodeSelector }}
  tolerations: {{ toJson $it.tolerations }}
  securityContext:
    {{- include "virtgpud.podSecurity" . | nindent 4 }}
    supplementalGroups: {{ toJson $it.deviceGroups }}
  containers:
    - name: vm
      {{- include "virtgpud.container" .root | nindent 6 }}
      {{- /* Kubernetes would put a variable's value for $(NAME), and one dollar sign for two. */}}
      args: {{ toStrings $words | toJson | replace "$" "$$" }}
      workingDir: /data
      {{- if $it.registrySecret }}
      env: [{ name: REGISTRY_AUTH_FILE, value: /registry/.dockerconfigjson }]
      {{- end }}
      {{- if $isVm }}
      ports: [{ name: viewer, containerPort: 8443 }]
      {{- end }}
      {{- if $it.disk }}
      lifecycle:
        # The Pod ends when the guest has shut down.
        preStop:
          exec: { command: [sh, -c, 'virtgpud power --name "$0" button && sleep infinity', {{ .name | quote }}] }
      {{- end }}
      resources:
        requests: { memory: {{ add $memory (int $it.overheadMiB) }}Mi }
        limits:
          {{- range compact (list $it.gpu $it.kvm) }}
          {{ . | quote }}: 1
          {{- end }}
      volumeMounts:
        - { name: data, mountPath: /data }
        - { name: tmp, mountPath: /tmp }
        # For QEMU's -snapshot.
        - { name: tmp, mountPath: /var/tmp }
        {{- if $it.rootImage }}
        - { name: root-image, mountPath: /var/cache/virtgpud/containers }
        {{- end }}
        {{- if $it.registrySecret }}
        - { name: registry, mountPath: /registry, readOnly: true }
        {{- end }}
        {{- if $isVm }}
        - { name: secrets, mountPath: /secrets, readOnly: true }
        {{- end }}
        {{- if and $it.gpu $it.shareLeases }}
        - { name: gpus, mountPath: /dev/dri }
        {{- end }}
  volumes:
    - name: data
      {{- if $it.claim }}
      persistentVolumeClaim: { claimName: {{ $it.claim | quote }} }
      {{- else }}
      emptyDir: {}
      {{- end }}
    - { name: tmp, emptyDir: {} }
    {{- if $it.rootImage }}
    - { name: root-image, emptyDir: {} }
    {{- end }}
    {{- with $it.registrySecret }}
    - { name: registry, secret: { secretName: {{ quote . }} } }
    {{- end }}
    {{- if $isVm }}
    - name: secrets
      secret:
        secretName: {{ include "virtgpud.secret" . }}
        # The Pod waits until these are there.
        items: [{ key: token, path: token }, { key: tls.crt, path: tls.crt }, { key: tls.key, path: tls.key }]
    {{- end }}
    {{- if and $it.gpu $it.shareLeases }}
    - { name: gpus, hostPath: { path: /dev/dri } }
    {{- end }}
{{- end }}
