target: ill
positive: 'yes'
unit: patient
missing: ['']
columns:
  age: {type: integer, min: 0.0, max: 110.0}
  smokes:
    type: category
    values: ['no', 'yes']
  packs: {type: float, min: 0.0, max: 5.0, decimals: 1, nullable: true}
  ward:
    type: category
    values: ['007', North, South, (other)]
    other: (other)
  ill:
    type: category
    values: ['no', 'yes']
  patient: {type: id}
  admitted: {type: date, min: '2015-01-01', max: '2024-12-31'}
  left: {type: date, min: '2015-01-01', max: '2024-12-31', nullable: true, format: '%d/%m/%Y'}
  insured: {type: boolean}
rules:
- order: [admitted, left]
- never:
    age: [..11]
    smokes: ['yes']
