apiVersion: v2
name: virtgpud
description: VMs with 3D as unprivileged Pods, behind one login
version: 0.1.0
appVersion: 0.1.0
