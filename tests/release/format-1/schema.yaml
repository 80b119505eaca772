target: ill
positive: 'yes'
missing: ['']
columns:
  age: {type: integer, min: 0.0, max: 110.0}
  smokes:
    type: category
    values: ['no', 'yes']
  packs: {type: float, min: 0.0, max: 5.0, decimals: 1, nullable: true}
  ward:
    type: category
    values: [North, South, '007', NA]
  ill:
    type: category
    values: ['no', 'yes']
