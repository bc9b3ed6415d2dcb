# The CSI driver for GCE's disks, without snapshots. NOT RUN: an API server accepts these objects.
apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata: {name: pd.csi.storage.gke.io}
spec: {attachRequired: true}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: balanced
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
provisioner: pd.csi.storage.gke.io
# For N4, C4A and their kind, write hyperdisk-balanced.
parameters: {type: pd-balanced}
# A disk is in one zone, so it is made once its pod has a node.
volumeBindingMode: WaitForFirstConsumer
allowVolumeExpansion: true
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: disk-controller}
spec:
  replicas: 2
  selector:
    matchLabels: {app: disk-controller}
  template:
    metadata:
      labels: {app: disk-controller}
    spec:
      serviceAccountName: disk-controller
      priorityClassName: system-cluster-critical
      # It calls GCE as the machine's service account.
      hostNetwork: true
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: disk-controller}
      containers:
        - name: driver
          image: registry.k8s.io/cloud-provider-gcp/gcp-compute-persistent-disk-csi-driver:v1.26.0
          args: [--endpoint=unix:/csi/csi.sock, --run-node-service=false]
          volumeMounts: &socket
            - {name: socket, mountPath: /csi}
        - name: provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.0.0
          args: [--csi-address=/csi/csi.sock, --leader-election, --timeout=4m, --default-fstype=ext4]
          volumeMounts: *socket
        - name: attacher
          image: registry.k8s.io/sig-storage/csi-attacher:v4.8.1
          args: [--csi-address=/csi/csi.sock, --leader-election, --timeout=4m, --default-fstype=ext4]
          volumeMounts: *socket
        - name: resizer
          image: registry.k8s.io/sig-storage/csi-resizer:v2.0.0
          args: [--csi-address=/csi/csi.sock, --leader-election, --handle-volume-inuse-error=false]
          volumeMounts: *socket
      volumes:
        - {name: socket, emptyDir: {}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: disk-node}
spec:
  selector:
    matchLabels: {app: disk-node}
  template:
    metadata:
      labels: {app: disk-node}
    spec:
      serviceAccountName: disk-node
      priorityClassName: system-node-critical
      # It reads the instance's name and zone from the metadata server, and needs no credentials.
      hostNetwork: true
      tolerations:
        - {operator: Exists}
      containers:
        - name: driver
          image: registry.k8s.io/cloud-provider-gcp/gcp-compute-persistent-disk-csi-driver:v1.26.0
          args: [--endpoint=unix:/csi/csi.sock, --run-controller-service=false, --node-name=$(NODE)]
          env:
            - name: NODE
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          securityContext: {privileged: true}
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional}
            - {name: dev, mountPath: /dev}
            # It runs udevadm when a disk's link is late.
            - {name: sys, mountPath: /sys}
            - {name: etc-udev, mountPath: /etc/udev}
            - {name: lib-udev, mountPath: /lib/udev}
            - {name: run-udev, mountPath: /run/udev}
        - name: registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.13.0
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/pd.csi.storage.gke.io/csi.sock
          volumeMounts:
            - {name: socket, mountPath: /csi}
            - {name: registration, mountPath: /registration}
      volumes:
        - {name: socket, hostPath: {path: /var/lib/kubelet/plugins/pd.csi.storage.gke.io, type: DirectoryOrCreate}}
        - {name: registration, hostPath: {path: /var/lib/kubelet/plugins_registry}}
        - {name: kubelet, hostPath: {path: /var/lib/kubelet}}
        - {name: dev, hostPath: {path: /dev}}
        - {name: sys, hostPath: {path: /sys}}
        - {name: etc-udev, hostPath: {path: /etc/udev}}
        - {name: lib-udev, hostPath: {path: /lib/udev}}
        - {name: run-udev, hostPath: {path: /run/udev}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: disk-controller}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: disk-node}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: disk-controller}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [get, list, watch, create, update, patch, delete]}
  - apiGroups: [""]
    resources: [persistentvolumeclaims, persistentvolumeclaims/status]
    verbs: [get, list, watch, update, patch]
  - {apiGroups: [""], resources: [events], verbs: [list, watch, create, update, patch]}
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, storageclasses, volumeattributesclasses]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments, volumeattachments/status]
    verbs: [get, list, watch, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: disk-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: disk-controller}
subjects:
  - {kind: ServiceAccount, name: disk-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: disk-controller}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: disk-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: disk-controller}
subjects:
  - {kind: ServiceAccount, name: disk-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: disk-node}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: disk-node}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: disk-node}
subjects:
  - {kind: ServiceAccount, name: disk-node, namespace: kube-system}
