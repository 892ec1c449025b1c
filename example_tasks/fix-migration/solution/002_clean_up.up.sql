UPDATE customers SET email = nullif(lower(trim(email)), '');
UPDATE orders SET customer_id = (SELECT min(id) FROM customers WHERE email = owner.email)
FROM customers AS owner
WHERE owner.id = orders.customer_id AND owner.email IS NOT NULL;
DELETE FROM customers
WHERE id > (SELECT min(id) FROM customers AS twin WHERE twin.email = customers.email);
CREATE UNIQUE INDEX customers_email ON customers (email);

ALTER TABLE orders ADD COLUMN total_cents INTEGER NOT NULL DEFAULT 0;
UPDATE orders SET total_cents = round(replace(total, ',', '') * 100);
ALTER TABLE orders DROP COLUMN total;
CREATE INDEX orders_customer_id ON orders (customer_id);
