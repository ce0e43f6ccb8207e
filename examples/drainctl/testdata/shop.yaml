# A node with a blocked budget, a CSI plugin run by a Deployment, and pods that stay.
apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    name: worker
    uid: worker
  status:
    conditions:
    - status: "True"
      type: Ready
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {app: db}
    name: db-0
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: StatefulSet, name: db, uid: db}
    uid: db-0
  spec:
    nodeName: worker
    volumes:
    - name: data
      persistentVolumeClaim: {claimName: data}
  status:
    conditions:
    - status: "True"
      type: Ready
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    labels: {app: web}
    name: web-1
    namespace: shop
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: ReplicaSet, name: web, uid: web}
    uid: web-1
  spec:
    nodeName: worker
  status:
    conditions:
    - status: "True"
      type: Ready
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    annotations:
      drainkit.io/serves: NodePlugin=disk.example.com
    name: disk-1
    namespace: storage
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: ReplicaSet, name: disk, uid: disk}
    uid: disk-1
  spec:
    nodeName: worker
  status:
    conditions:
    - status: "True"
      type: Ready
    phase: Running
- apiVersion: v1
  kind: Pod
  metadata:
    name: logs-1
    namespace: ops
    ownerReferences:
    - {apiVersion: apps/v1, controller: true, kind: DaemonSet, name: logs, uid: logs}
    uid: logs-1
  spec:
    nodeName: worker
  status:
    conditions:
    - status: "True"
      type: Ready
    phase: Running
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db, namespace: shop, uid: db}
  spec:
    replicas: 1
    selector:
      matchLabels: {app: db}
    template:
      metadata:
        labels: {app: db}
- apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: web, namespace: shop, uid: web}
  spec:
    replicas: 1
    template:
      metadata:
        labels: {app: web}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: db, namespace: shop}
  spec:
    minAvailable: 1
    selector:
      matchLabels: {app: db}
  status: {currentHealthy: 1, desiredHealthy: 1, disruptionsAllowed: 0, expectedPods: 1}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data, namespace: shop}
  spec: {volumeName: pv-data}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: pv-data}
  spec:
    csi: {driver: disk.example.com, volumeHandle: data}
kind: List
