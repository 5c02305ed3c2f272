# A KubeRay RayJob: a cluster that grows from no workers, runs one command, and is deleted.
# It needs KubeRay 1.5.1 or later, and NVIDIA driver 580 or later on the GPU nodes.
# It has not run on Kubernetes. Fill in the CAPITALISED values.
#
#   kubectl create secret generic reelray-storage --from-literal=AWS_ACCESS_KEY_ID=... \
#     --from-literal=AWS_SECRET_ACCESS_KEY=... --from-literal=AWS_DEFAULT_REGION=...
#   kubectl apply -f cluster/deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: reelray
spec:
  entrypoint: >-
    python -m reelray run s3://YOUR_BUCKET/catalog.csv -w s3://YOUR_BUCKET/ws
    --text plot --label genre --max-failures 100
  backoffLimit: 2  # each try gets a new cluster, and carries on from the workspace
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0  # that of the image
    authOptions: {mode: token}  # KubeRay makes a token, and gives it to every pod and to the submitter
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: ray-head
              image: YOUR_REGISTRY/reelray:latest  # built from the Dockerfile beside this file
              envFrom: [{secretRef: {name: reelray-storage}}]
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: ray-worker
                image: YOUR_REGISTRY/reelray:latest
                envFrom: [{secretRef: {name: reelray-storage}}]
                resources:
                  requests: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "14", memory: 48Gi, nvidia.com/gpu: "1"}
