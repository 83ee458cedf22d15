{{- $name := printf "%s-gateway" .Release.Name }}
{{- $labels := include "virtgpud.labels" (dict "root" . "component" "gateway") }}
{{- $gateway := .Values.gateway }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
data:
  gateway.toml: |
    listen = "[::]:8443"
    state = "/state/gateway"
    {{- with $gateway.site }}
    site = {{ toJson . }}
    {{- end }}
    {{- if $gateway.tlsSecret }}
    tls-cert = "/tls/tls.crt"
    tls-key = "/tls/tls.key"
    {{- end }}
    {{- $gateway.config | nindent 4 }}

    [kubernetes]
    selector = "app.kubernetes.io/name=virtgpud,app.kubernetes.io/component=vm,app.kubernetes.io/instance={{ .Release.Name }}"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
rules:
  - { apiGroups: [""], resources: [pods], verbs: [list] }
  {{- with .Values.vms }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, patch]
    resourceNames:
      {{- range $name, $_ := . }}
      - {{ include "virtgpud.secret" (dict "root" $ "name" $name) }}
      {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }} }
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  type: {{ $gateway.service.type }}
  {{- if ne $gateway.service.type "ClusterIP" }}
  # So that the gateway sees browsers' own addresses.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: https, port: {{ $gateway.service.port }}, targetPort: https }
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
spec:
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        # A change restarts it.
        virtgpud/settings: {{ toJson $gateway | sha256sum | quote }}
    spec:
      serviceAccountName: {{ $name }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      securityContext: {{- include "virtgpud.podSecurity" . | nindent 8 }}
      containers:
        - name: gateway
          {{- include "virtgpud.container" . | nindent 10 }}
          args: [gateway]
          env: [{ name: VIRTGPUD_GATEWAY_CONFIG, value: /etc/virtgpud/gateway.toml }]
          ports: [{ name: https, containerPort: 8443 }]
          readinessProbe:
            # Not /healthz, since links must be revocable while the volume is full.
            httpGet: { scheme: HTTPS, port: https, path: / }
            timeoutSeconds: 10
          resources:
            requests: { memory: 150Mi }
          volumeMounts:
            - { name: state, mountPath: /state }
            - { name: tmp, mountPath: /tmp }
            - { name: config, mountPath: /etc/virtgpud/gateway.toml, subPath: gateway.toml }
            {{- if $gateway.secret }}
            - { name: files, mountPath: /etc/virtgpud/files, readOnly: true }
            {{- end }}
            {{- if $gateway.tlsSecret }}
            - { name: tls, mountPath: /tls, readOnly: true }
            {{- end }}
      volumes:
        - { name: tmp, emptyDir: {} }
        - { name: config, configMap: { name: {{ $name }} } }
        {{- with $gateway.secret }}
        - { name: files, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with $gateway.tlsSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ toJson $gateway.storage.className }}
        resources:
          requests: { storage: {{ $gateway.storage.size }} }
