# dpgen study --config configs/studies/query-release.yaml --data T.csv --schema S.yaml --out DIR
# Maximum error against epsilon, on adult or any table. Its results are not private.
study: comparison
epsilons: [0.1, 0.3, 1]
repeats: 2
test_share: 0
workload: {kind: marginals, ways: 3, count: 64}
variants:
  dualquery: {method: dualquery}
  fem: {method: fem}
  hdmm: {method: hdmm}
