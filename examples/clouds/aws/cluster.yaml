# EBS volumes and LoadBalancer Services on AWS.
# NOT RUN: this file validates, but it has never been applied to a real cloud. See docs/how-to/clouds.md.
apiVersion: keelwright/v1
kind: Cluster
name: prod
kubernetes: {version: 1.34.3}
provider:
  type: aws
  region: eu-central-1
  network: vpc-0123456789abcdef0
  image: ami-0123456789abcdef0
  machineType: m7i.xlarge
  allowFrom: [10.8.0.0/16]
  sshKeys:
    - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g ann
  # Only the control-plane nodes get a role, and both controllers run there.
  instanceProfile: {controlPlane: prod-control-plane}
  # The EBS controller's chart cannot put it on the host's network, so it needs a second hop to that role.
  metadataHopLimit: 2
  cloudController: external
endpoint: {mode: external, address: 10.0.0.10}
hosts:
  - {name: cp1, address: 10.0.0.11, roles: [control-plane, etcd]}
  - {name: cp2, address: 10.0.1.11, roles: [control-plane, etcd]}
  - {name: cp3, address: 10.0.2.11, roles: [control-plane, etcd]}
  - {name: w1, address: 10.0.0.21, roles: [worker]}
  - {name: w2, address: 10.0.1.21, roles: [worker]}
addons:
  - name: cloud
    items:
      - name: cloud-controller
        chart:
          repository: https://kubernetes.github.io/cloud-provider-aws
          name: aws-cloud-controller-manager
          version: 0.0.11
        values:
          # Its minor version is Kubernetes'.
          image: {tag: v1.34.3}
          hostNetworking: true
          args:
            - --cloud-provider=aws
            - --cluster-name=prod
            # Keelwright looks after the Nodes and the routes.
            - --controllers=service-lb-controller
            - --configure-cloud-routes=false
      - name: disk-driver
        chart:
          repository: https://kubernetes-sigs.github.io/aws-ebs-csi-driver
          name: aws-ebs-csi-driver
          version: 2.64.0
        values:
          controller:
            region: eu-central-1
            nodeSelector: {node-role.kubernetes.io/control-plane: ""}
            tolerations:
              - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
          storageClasses:
            - name: gp3
              annotations: {storageclass.kubernetes.io/is-default-class: "true"}
              parameters: {type: gp3, encrypted: "true"}
              # A volume is in one zone, so it is made once its pod has a node.
              volumeBindingMode: WaitForFirstConsumer
              allowVolumeExpansion: true
