# A base for kustomize. An overlay sets the image and merges its own settings; docs/fleet.md has one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: pmuagent
resources:
  - access.yaml
  - daemonset.yaml
