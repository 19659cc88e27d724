# An autoscaling cluster for KubeRay 1.6 or later, which generates the token.
# docs/operating.md says what to push and create first.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: semisweep
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        restartPolicy: Never
        securityContext: &pod-security
          runAsNonRoot: true
          runAsUser: 1000
          fsGroup: 1000
        containers:
          - name: ray
            image: semisweep:0.2.0-cpu
            envFrom:
              - secretRef: {name: semisweep-storage}
              - secretRef: {name: semisweep-mlflow}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
            resources:
              # The disk holds the decoded data, which is 56 GB for librispeech-paper.
              requests: {cpu: "2", memory: 8Gi, ephemeral-storage: 80Gi}
              limits: {cpu: "4", memory: 8Gi}
            # KubeRay's own probes may call wget, which the image lacks.
            livenessProbe: &head-health
              httpGet: {path: /api/gcs_healthz, port: 8265}
              initialDelaySeconds: 30
              failureThreshold: 12
            readinessProbe: *head-health
            securityContext: &container-security
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            volumeMounts: &mounts
              - {name: data, mountPath: /data}
        volumes: &volumes
          - {name: data, emptyDir: {}}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          securityContext: *pod-security
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: semisweep:0.2.0-cuda
              envFrom:
                - secretRef: {name: semisweep-storage}
              resources:
                requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 80Gi, nvidia.com/gpu: "1"}
                limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
              livenessProbe: &worker-health
                httpGet: {path: /api/local_raylet_healthz, port: 52365}
                initialDelaySeconds: 30
                failureThreshold: 12
              readinessProbe: *worker-health
              securityContext: *container-security
              volumeMounts: *mounts
          volumes: *volumes
