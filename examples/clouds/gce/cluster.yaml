# Persistent disks and LoadBalancer Services on GCE.
# NOT RUN: this file validates, but it has never been applied to a real cloud. See docs/how-to/clouds.md.
apiVersion: keelwright/v1
kind: Cluster
name: prod
kubernetes: {version: 1.34.3}
provider:
  type: gce
  project: shop-prod
  region: europe-west1
  zones: [europe-west1-b, europe-west1-c, europe-west1-d]
  network: main
  image: projects/debian-cloud/global/images/family/debian-13
  machineType: e2-standard-4
  allowFrom: [10.8.0.0/16]
  sshKeys:
    - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g ann
  # Only the control-plane nodes get it, and both controllers run there.
  serviceAccount:
    email: prod-control-plane@shop-prod.iam.gserviceaccount.com
  cloudController: external
endpoint: {mode: external, address: 10.0.0.10}
# The instances get these names, so no other instance in the project may have one of them.
hosts:
  - {name: prod-cp1, address: 10.0.0.11, roles: [control-plane, etcd]}
  - {name: prod-cp2, address: 10.0.0.12, roles: [control-plane, etcd]}
  - {name: prod-cp3, address: 10.0.0.13, roles: [control-plane, etcd]}
  - {name: prod-w1, address: 10.0.0.21, roles: [worker]}
  - {name: prod-w2, address: 10.0.0.22, roles: [worker]}
addons:
  - name: cloud
    items:
      - name: cloud-controller
        manifests: [cloud-controller.yaml]
      - name: disk-driver
        manifests: [disk-driver.yaml]
