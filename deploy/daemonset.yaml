# The flight recorder on each node, with metrics for Prometheus. docs/guides/kubernetes.md tells how to install it.
apiVersion: v1
kind: Namespace
metadata:
  name: dotnet-bpf
  labels:
    pod-security.kubernetes.io/enforce: privileged  # the others forbid the node's PIDs
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: dotnet-recorder
  namespace: dotnet-bpf
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: dotnet-recorder
  template:
    metadata:
      labels:
        app.kubernetes.io/name: dotnet-recorder
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      hostPID: true
      automountServiceAccountToken: false  # it never calls the API
      nodeSelector:
        kubernetes.io/os: linux
      containers:
        - name: recorder
          image: localhost/dotnet-bpf:0.1.0  # push it to your registry, and name that here
          command: [dotnet-recorder, --all, -o, /var/lib/dotnet-recorder, --metrics, "0.0.0.0:9464"]
          # Or push profiles to Pyroscope:
          # command: [dotnet-profile, --all, -F, "49", -i, "15", --push, "http://pyroscope.monitoring:4040"]
          ports:
            - name: metrics
              containerPort: 9464
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN where kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_OVERRIDE]
            seccompProfile: {type: RuntimeDefault}
            appArmorProfile: {type: Unconfined}  # the default lets it read no process of another profile
          volumeMounts:
            - {name: incidents, mountPath: /var/lib/dotnet-recorder}
            - {name: cache, mountPath: /var/cache}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: incidents
          hostPath: {path: /var/lib/dotnet-recorder, type: DirectoryOrCreate}
        - name: cache
          emptyDir: {}
        - name: scratch
          emptyDir: {}
