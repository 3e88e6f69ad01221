# kustomization.yaml puts this together with access.yaml.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pmuagent
spec:
  selector:
    matchLabels: {app: pmuagent}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {app: pmuagent}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      hostPID: true
      serviceAccountName: pmuagent
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: pmuagent
          image: pmuagent:0.2.0
          args:
            - daemon
            - --exact
            - --listen=0.0.0.0:9464
            - --pyroscope=$(PYROSCOPE_URL)
            - --pods-url=https://kubernetes.default.svc/api/v1/pods?resourceVersion=0&fieldSelector=spec.nodeName=$(NODE_NAME)
          env:
            - name: PYROSCOPE_URL
              value: http://pyroscope:4040
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          # The daemon keeps to its own CPU budget. Throttling would only make it lose samples.
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The runtimes' AppArmor and SELinux profiles forbid reading other processes.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              # Add SYS_ADMIN for nodes whose kernel.perf_event_paranoid is above 2.
              add: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG]
          volumeMounts:
            - {name: spool, mountPath: /var/lib/pmuagent}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
            - {name: containers, mountPath: /var/log/containers, readOnly: true}
      volumes:
        - name: spool
          hostPath: {path: /var/lib/pmuagent, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup}
        - name: pods
          hostPath: {path: /var/log/pods}
        - name: containers
          hostPath: {path: /var/log/containers}
