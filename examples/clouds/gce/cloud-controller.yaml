# Google's cloud controller manager, for LoadBalancer Services only. NOT RUN: an API server accepts these objects.
apiVersion: v1
kind: ConfigMap
metadata: {name: cloud-controller}
data:
  # node-tags is keelwright-CLUSTER. subnetwork-name is where internal balancers get their addresses.
  # The project, the region and the network come from the machine that the controller runs on.
  cloud.conf: |
    [global]
    multizone = true
    node-tags = keelwright-prod
    subnetwork-name = main
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cloud-controller}
spec:
  replicas: 2
  selector:
    matchLabels: {app: cloud-controller}
  template:
    metadata:
      labels: {app: cloud-controller}
    spec:
      serviceAccountName: cloud-controller
      priorityClassName: system-cluster-critical
      hostNetwork: true
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: cloud-controller}
      containers:
        - name: controller
          # Its major version is Kubernetes' minor version.
          image: registry.k8s.io/cloud-provider-gcp/cloud-controller-manager:v34.2.0
          args:
            - --cloud-provider=gce
            - --cloud-config=/etc/cloud/cloud.conf
            - --cluster-name=prod
            # Keelwright looks after the Nodes and the routes.
            - --controllers=service-lb-controller
            - --configure-cloud-routes=false
            - --secure-port=0
          resources:
            requests: {cpu: 50m, memory: 64Mi}
          volumeMounts:
            - {name: config, mountPath: /etc/cloud, readOnly: true}
      volumes:
        - name: config
          configMap: {name: cloud-controller}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: cloud-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: cloud-controller}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [services, services/status], verbs: [get, list, watch, patch, update]}
  - {apiGroups: ["", events.k8s.io], resources: [events], verbs: [create, patch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cloud-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cloud-controller}
subjects:
  - {kind: ServiceAccount, name: cloud-controller, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: cloud-controller}
rules:
  # It keeps the cluster's ID in the ConfigMap ingress-uid.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: cloud-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cloud-controller}
subjects:
  - {kind: ServiceAccount, name: cloud-controller, namespace: kube-system}
