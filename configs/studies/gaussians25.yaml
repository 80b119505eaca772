# dpgen study --config configs/studies/gaussians25.yaml --data T.csv --schema S.yaml --out DIR
# Five panels for a table with the numbers x and y. Its results are not private.
study: comparison
epsilons: [1]
repeats: 1
test_share: 0
scatter: [x, y]
variants:
  dpgan: {method: dpgan, gan: &published {quadratic: 0, rejection: published}}
  dpgan-drs: {method: dpgan-drs, gan: *published}
  pgb: {method: pgb, gan: *published}
  pgb-drs: {method: pgb-drs, gan: *published}
