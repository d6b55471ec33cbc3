# For `kubectl debug --custom`: what the commands need, beside a pod's container or on a node.
securityContext:
  runAsUser: 0
  runAsNonRoot: false
  capabilities:
    drop: [ALL]
    # Add SYS_ADMIN where kernel.perf_event_paranoid is above 2, as on Debian and Ubuntu.
    add: [BPF, PERFMON, SYS_PTRACE, DAC_OVERRIDE]
  appArmorProfile: {type: Unconfined}
