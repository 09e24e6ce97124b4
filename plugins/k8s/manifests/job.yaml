# Holds run_dir, so that the next pod resumes where this one stopped.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: evolve
  namespace: gepa
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 1Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: evolve
  namespace: gepa
spec:
  activeDeadlineSeconds: 21600
  backoffLimit: 6
  # One process writes a journal at a time, so a new pod waits until the old one has ended.
  podReplacementPolicy: Failed
  podFailurePolicy:
    rules:
      # Evicted or preempted, even if it was killed before it could exit.
      - action: Ignore
        onPodConditions:
          - type: DisruptionTarget
      # Interrupted and resumable.
      - action: Ignore
        onExitCodes: { containerName: run, operator: In, values: [75] }
      # Bad input or a missing permission, which another pod would meet too.
      - action: FailJob
        onExitCodes: { containerName: run, operator: In, values: [2] }
  template:
    spec:
      serviceAccountName: gepa-stoppers
      restartPolicy: Never
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: run
          image: registry.example.com/project:1
          args: [run, run.toml]
          # The model's key, if the task needs one.
          envFrom:
            - secretRef: { name: gepa-stoppers, optional: true }
          env:
            - name: POD_NAME
              valueFrom: { fieldRef: { fieldPath: metadata.name } }
            - name: POD_NAMESPACE
              valueFrom: { fieldRef: { fieldPath: metadata.namespace } }
            - name: NODE_NAME
              valueFrom: { fieldRef: { fieldPath: spec.nodeName } }
          # A node that is short of memory first evicts pods that use more than they request.
          resources:
            requests: { memory: 1Gi }
          volumeMounts:
            - name: data
              mountPath: /data
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: evolve
