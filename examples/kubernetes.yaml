# Trains one model in two pods with four workers each. It needs no operator. Put in your image, then:
#
#     head -c 32 /dev/urandom | base64 | kubectl create secret generic train --from-file=token=/dev/stdin
#     kubectl apply -f examples/kubernetes.yaml

# This gives each pod a name, such as train-0.train.
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 2  # These two and COLLECTIVE_NUM_WORKERS are all the number of pods.
  parallelism: 2
  backoffLimit: 0
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      containers:
        - name: train
          image: registry.example.com/train:latest  # It has collective_strategy and train.py.
          command: [collective-strategy, run, -n, "4", --nodes, auto, train.py]
          env:
            # These describe the pods. From them, `run` works out each worker's own.
            - name: COLLECTIVE_NUM_WORKERS
              value: "2"
            - name: COLLECTIVE_RANK
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
            - name: COLLECTIVE_COORDINATOR
              value: train-0.train:29500
            - name: COLLECTIVE_TOKEN
              valueFrom:
                secretKeyRef: {name: train, key: token}
          resources:
            requests: {cpu: "16", memory: 32Gi}
            limits: {nvidia.com/gpu: 4}  # Remove this line to train on CPUs.
          volumeMounts:
            - {name: shared-memory, mountPath: /dev/shm}
      volumes:
        # A container's own /dev/shm has only 64 MiB, and NCCL may need more.
        - name: shared-memory
          emptyDir: {medium: Memory}
