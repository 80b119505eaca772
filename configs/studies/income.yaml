# dpgen study --config configs/studies/income.yaml --data T.csv --schema S.yaml --out DIR
# On acs: a linear model of income from each variant of a GAN. Its results are not private.
study: comparison
epsilons: [1]
repeats: 2
regressions: [PINCP]
variants:
  dpgan: {method: dpgan, gan: &published {quadratic: 0, rejection: published}}
  dpgan-drs: {method: dpgan-drs, gan: *published}
  pgb: {method: pgb, gan: *published}
  pgb-drs: {method: pgb-drs, gan: *published}
