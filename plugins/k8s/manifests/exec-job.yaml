# Holds the run's spend and its replies, so that the next pod pays for none of them again.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: agent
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
  name: agent
  namespace: gepa
spec:
  activeDeadlineSeconds: 21600
  backoffLimit: 6
  # One process writes a journal at a time, so a new pod waits until the old one has ended.
  podReplacementPolicy: Failed
  podFailurePolicy:
    # The first rule that matches decides.
    rules:
      # A limit or an operator ended the run. That stands even if the pod was also being evicted.
      - action: FailJob
        onExitCodes: { containerName: run, operator: In, values: [124] }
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
          args:
            - exec
            - --run-dir=/data/run
            # What calls in flight get after SIGTERM. It has to fit in a spot node's notice.
            - --stop=signal={grace = "10s"}
            - --
            - python
            - agent.py
          # The model's key, and REDIS_URL.
          envFrom:
            - secretRef: { name: gepa-stoppers }
          env:
            - name: GEPA_STOPPERS_HOUSE
              value: /etc/gepa-stoppers/house.toml
            # The team budget lists the spend under this name.
            - name: JOB_NAME
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" }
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
            - name: house
              mountPath: /etc/gepa-stoppers
              readOnly: true
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: agent
        - name: house
          configMap:
            name: gepa-stoppers-house
