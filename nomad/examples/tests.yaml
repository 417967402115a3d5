# Run in this folder: netreap policy test tests.yaml -f policies --job jobs
- name: the customer reaches the shop by its name
  from: default/customer
  to: shop-web
  expect: allowed
- name: nothing else reaches the shop
  from: "*"
  fromExcept: default/customer
  to: default/shop
  expect: denied
