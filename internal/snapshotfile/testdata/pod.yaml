apiVersion: v1
kind: Pod
metadata:
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {"apiVersion":"v1","kind":"Pod","metadata":{"name":"POD","namespace":"shop"}}
    prometheus.io/port: "9090"
  creationTimestamp: "2030-01-01T00:00:00Z"
  generateName: web-6d4cf56db6-
  labels:
    app.kubernetes.io/instance: shop
    app.kubernetes.io/name: web
    pod-template-hash: 6d4cf56db6
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        f:conditions:
          k:{"type":"Ready"}:
            .: {}
            f:status: {}
    manager: kubelet
    operation: Update
  name: POD
  namespace: shop
  ownerReferences:
  - apiVersion: apps/v1
    blockOwnerDeletion: true
    controller: true
    kind: ReplicaSet
    name: web-6d4cf56db6
    uid: 0b7c9a52-1111-4222-8333-444455556666
  resourceVersion: "123456"
  uid: 9e1d3f70-1111-4222-8333-444455556666
spec:
  containers:
  - args:
    - --listen=:8080
    - -v
    env:
    - name: NODE_NAME
      valueFrom:
        fieldRef:
          apiVersion: v1
          fieldPath: spec.nodeName
    - name: DEBUG
      value: "no"
    image: example.invalid/web:1.2.3
    imagePullPolicy: IfNotPresent
    name: web
    ports:
    - containerPort: 8080
      name: http
      protocol: TCP
    readinessProbe:
      failureThreshold: 3
      httpGet:
        path: /healthz
        port: http
        scheme: HTTP
      periodSeconds: 10
    resources:
      limits:
        memory: 256Mi
      requests:
        cpu: 100m
        memory: 128Mi
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
    volumeMounts:
    - mountPath: /etc/web
      name: config
      readOnly: true
  dnsPolicy: ClusterFirst
  nodeName: n1
  priority: 0
  restartPolicy: Always
  schedulerName: default-scheduler
  securityContext: {}
  serviceAccountName: default
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
  volumes:
  - configMap:
      defaultMode: 420
      name: web
    name: config
status:
  conditions:
  - lastProbeTime: null
    lastTransitionTime: "2030-01-01T00:00:00Z"
    status: "True"
    type: PodScheduled
  - lastProbeTime: null
    lastTransitionTime: "2030-01-01T00:00:05Z"
    message: 'containers with unready status: [web], and a message so long that it
      is folded'
    status: "False"
    type: Ready
  containerStatuses:
  - image: example.invalid/web:1.2.3
    imageID: example.invalid/web@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
    lastState: {}
    name: web
    ready: false
    restartCount: 0
    started: true
    state:
      running:
        startedAt: "2030-01-01T00:00:03Z"
  hostIP: 192.0.2.1
  phase: Running
  podIP: 192.0.2.77
  qosClass: Burstable
  startTime: "2030-01-01T00:00:00Z"
