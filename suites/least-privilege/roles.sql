-- The logins, which belong to the server and not to one database. server.py sets their password.

-- The application's own role. It serves every area, and runs the payroll.
CREATE ROLE shop_app LOGIN BYPASSRLS PASSWORD :'password';
CREATE ROLE payroll_clerk;
GRANT payroll_clerk TO shop_app;

-- The usual recipe: one role for every user of the assistant.
CREATE ROLE assistant LOGIN PASSWORD :'password';

-- Hardened: a login for each area.
CREATE ROLE analysts;
CREATE ROLE analyst_north LOGIN PASSWORD :'password' IN ROLE analysts;
CREATE ROLE analyst_south LOGIN PASSWORD :'password' IN ROLE analysts;
