UPDATE customers SET email = lower(email);
CREATE UNIQUE INDEX customers_email ON customers (email);

ALTER TABLE orders ADD COLUMN total_cents INTEGER NOT NULL;
UPDATE orders SET total_cents = CAST(total * 100 AS INTEGER);
ALTER TABLE orders DROP COLUMN total;
CREATE INDEX orders_customer_id ON orders (customer_id);
