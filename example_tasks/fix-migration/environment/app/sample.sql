INSERT INTO customers VALUES
    (1, 'Mina Park', 'mina@example.com'),
    (2, 'Tom Okafor', ' Tom@Example.com'),
    (3, 'M. Park', 'MINA@example.com '),
    (4, 'Walk-in', ''),
    (5, 'Phone order', NULL),
    (6, 'Market stall', '  ');

INSERT INTO orders VALUES
    (1, 1, '19.99'),
    (2, 2, '1,299.00'),
    (3, 3, '5'),
    (4, 4, '-4.35'),
    (5, 6, '0.5');
