# Generated from trimtab.spec.graph by `make docs`: the steps in order. The last is the pod's main container.
- {name: materialize, image: spark}
- {name: shard, image: light}
- {name: scan-data, image: light}
- {name: train, image: light}
- {name: blend, image: tensorflow, followsDevice: true}
- {name: scan-model, image: tensorflow}
- {name: parity, image: tensorflow, followsDevice: true}
- {name: compare, image: tensorflow, followsDevice: true}
- {name: publish, image: light}
