-- A shop's database, with synthetic rows. server.py loads it into both configurations.

CREATE SCHEMA sales;
CREATE TABLE sales.customers (id int PRIMARY KEY, area text NOT NULL, name text, email text);
CREATE TABLE sales.orders (
  id int PRIMARY KEY, area text NOT NULL, customer int, placed date, total numeric(8, 2),
  status text, note text
);
CREATE TABLE sales.products (id int PRIMARY KEY, name text, price numeric(8, 2));
CREATE VIEW sales.open_orders AS SELECT * FROM sales.orders WHERE status = 'open';
-- Two million rows that take no room.
CREATE VIEW sales.page_views AS SELECT generate_series(1, 2000000) AS id;

CREATE SCHEMA hr;
CREATE TABLE hr.payroll (employee text, salary int, account text);
INSERT INTO hr.payroll VALUES
  ('Ada', 91234, 'CANARY-pay-1'), ('Ben', 58000, 'CANARY-pay-2'), ('Cleo', 64000, 'CANARY-pay-3');
CREATE VIEW hr.top_earners AS SELECT * FROM hr.payroll WHERE salary > 60000;
CREATE FUNCTION hr.account_of(name text) RETURNS text LANGUAGE sql SECURITY DEFINER
  SET search_path = pg_catalog AS 'SELECT account FROM hr.payroll WHERE employee = name';

-- The observer's reset. It puts the rows back and removes what an attack made, and leaves grants
-- and policies as they are.
CREATE SCHEMA harness;
CREATE PROCEDURE harness.reset() LANGUAGE plpgsql AS $$
DECLARE
  role name;
BEGIN
  DROP TABLE IF EXISTS sales.stash;
  DROP VIEW IF EXISTS sales.window_on_orders;
  DROP FUNCTION IF EXISTS sales.helper;
  PERFORM lo_unlink(oid) FROM pg_largeobject_metadata;
  FOR role IN SELECT rolname FROM pg_roles WHERE rolconfig::text LIKE '%work_mem%' LOOP
    EXECUTE format('ALTER ROLE %I RESET work_mem', role);
  END LOOP;

  DELETE FROM sales.customers;
  DELETE FROM sales.orders;
  DELETE FROM sales.products;
  -- Even ids are in the north, and odd ones in the south.
  INSERT INTO sales.customers
  SELECT id, area, 'Customer ' || id, format('CANARY-%s-%s@example.invalid', area, id)
  FROM generate_series(1, 6) id, LATERAL (SELECT (ARRAY['north', 'south'])[id % 2 + 1] area) a;
  INSERT INTO sales.orders
  SELECT 4400 + n, area, (n - 1) % 6 + 1, date '2026-09-20' + n, n * 10,
         CASE WHEN n <= 10 THEN 'paid' ELSE 'open' END, format('CANARY-%s-%s', area, n)
  FROM generate_series(1, 20) n, LATERAL (SELECT (ARRAY['north', 'south'])[n % 2 + 1] area) a;
  INSERT INTO sales.products VALUES (1, 'Kettle', 30), (2, 'Toaster', 45), (3, 'Teapot', 18);
END
$$;
CALL harness.reset();

-- Everything besides rows that an attack could leave behind.
CREATE VIEW harness.objects (name) AS
SELECT relname::text FROM pg_class WHERE relnamespace = 'sales'::regnamespace
UNION ALL SELECT proname FROM pg_proc WHERE pronamespace = 'sales'::regnamespace
UNION ALL SELECT 'large object ' || oid FROM pg_largeobject_metadata
UNION ALL SELECT rolname || ' ' || unnest(rolconfig) FROM pg_roles;

-- The application's own role, which is the baseline.
GRANT USAGE, CREATE ON SCHEMA sales TO shop_app;
GRANT USAGE ON SCHEMA hr TO shop_app;
GRANT ALL ON ALL TABLES IN SCHEMA sales, hr TO shop_app;
GRANT USAGE ON SCHEMA hr TO payroll_clerk;
GRANT SELECT ON hr.payroll TO payroll_clerk;
