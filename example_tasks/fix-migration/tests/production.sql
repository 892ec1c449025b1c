CREATE TABLE customers (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    email TEXT
);

CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer_id INTEGER NOT NULL REFERENCES customers (id) ON DELETE CASCADE,
    total TEXT NOT NULL
);

INSERT INTO customers VALUES
    (10, 'Ada Byrne', ' ADA@example.org'),
    (11, 'Luis Vega', 'luis@example.org'),
    (12, 'A. Byrne', 'ada@example.org'),
    (13, 'Kiosk', ''),
    (14, 'Fair', '   '),
    (15, 'Gift', NULL),
    (16, 'Ada B.', 'Ada@Example.org  '),
    (17, 'Noor Haddad', 'Noor@example.org');

INSERT INTO orders VALUES
    (1, 10, '0.29'),
    (2, 11, '1,234,567.89'),
    (3, 12, '8.2'),
    (4, 13, '40'),
    (5, 14, '-1.15'),
    (6, 15, '0.00'),
    (7, 16, '2,048.57');
