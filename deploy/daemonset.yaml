# Set the image to where you have pushed deploy/Dockerfile, and the address of your Pyroscope.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pmuagent
spec:
  selector:
    matchLabels: {app: pmuagent}
  template:
    metadata:
      labels: {app: pmuagent}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - operator: Exists
      containers:
        - name: pmuagent
          image: pmuagent:0.2.0
          args: [daemon, --exact, "--listen=0.0.0.0:9464", "--pyroscope=http://pyroscope:4040"]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          ports:
            - {name: metrics, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
          resources:
            requests: {cpu: 10m, memory: 96Mi}
            limits: {memory: 512Mi}
          # A container that is not privileged has /proc/kallsyms' addresses and other pods' files
          # hidden by its runtime's AppArmor or SELinux profile.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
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
