CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
INSERT INTO customers VALUES
  (1, 'Ada', 'Leeds'), (2, 'Ben', 'Leeds'), (3, 'Cleo', 'York'), (4, 'Dev', 'Hull');

CREATE TABLE orders (
  id INTEGER PRIMARY KEY, customer INTEGER REFERENCES customers,
  product TEXT, cents INTEGER, day TEXT, status TEXT
);
INSERT INTO orders VALUES
  (1, 1, 'kettle', 3000, '2025-01-06', 'D'),
  (2, 1, 'mug', 800, '2025-01-19', 'D'),
  (3, 2, 'mug', 800, '2025-02-02', 'D'),
  (4, 2, 'grinder', 9000, '2025-02-11', 'X'),
  (5, 3, 'kettle', 3200, '2025-02-14', 'D'),
  (6, 3, 'scale', 2400, '2025-03-01', 'S'),
  (7, 4, 'kettle', 3200, '2025-03-09', 'X'),
  (8, 1, 'mug', 900, '2025-03-15', 'S'),
  (9, 2, 'kettle', 3200, '2025-03-28', 'X');
