-- The parts of PostgreSQL's catalog that clients read. A default is what holds for every row. Arrays are JSON.
ATTACH ':memory:' AS pg_catalog;
ATTACH ':memory:' AS information_schema;
PRAGMA case_sensitive_like = ON;

CREATE TABLE pg_catalog.pg_database (
    oid INT DEFAULT 1, datname TEXT, datdba INT DEFAULT 10, encoding INT DEFAULT 6, datcollate TEXT DEFAULT 'C',
    datctype TEXT DEFAULT 'C', datlocprovider TEXT DEFAULT 'c', daticulocale TEXT, datistemplate BOOL DEFAULT 0,
    datallowconn BOOL DEFAULT 1, datconnlimit INT DEFAULT -1, dattablespace INT DEFAULT 0, datacl TEXT);
CREATE TABLE pg_catalog.pg_roles (
    oid INT DEFAULT 10, rolname TEXT, rolsuper BOOL DEFAULT 1, rolinherit BOOL DEFAULT 1, rolcreaterole BOOL DEFAULT 0,
    rolcreatedb BOOL DEFAULT 1, rolcanlogin BOOL DEFAULT 1, rolreplication BOOL DEFAULT 0, rolbypassrls BOOL DEFAULT 0,
    rolconnlimit INT DEFAULT -1, rolvaliduntil TEXT);
CREATE TABLE pg_catalog.pg_settings (name TEXT, setting TEXT);
CREATE TABLE pg_catalog.pg_namespace (oid INTEGER PRIMARY KEY, nspname TEXT, nspowner INT DEFAULT 10, nspacl TEXT);
CREATE TABLE pg_catalog.pg_type (
    oid INTEGER PRIMARY KEY, typname TEXT, typlen INT, typarray INT, typelem INT, typinput TEXT,
    typnamespace INT DEFAULT 11, typowner INT DEFAULT 10, typtype TEXT DEFAULT 'b', typcategory TEXT DEFAULT 'U',
    typdelim TEXT DEFAULT ',', typrelid INT DEFAULT 0, typnotnull BOOL DEFAULT 0, typbasetype INT DEFAULT 0,
    typtypmod INT DEFAULT -1, typndims INT DEFAULT 0, typcollation INT DEFAULT 0, typdefault TEXT, typacl TEXT);
CREATE TABLE pg_catalog.pg_class (
    oid INTEGER PRIMARY KEY, relname TEXT, relnamespace INT, relkind TEXT, relnatts INT, relhasindex BOOL,
    reltype INT DEFAULT 0, reloftype INT DEFAULT 0, relowner INT DEFAULT 10, relam INT AS (relkind = 'i'),
    reltablespace INT DEFAULT 0, relpages INT DEFAULT 0, reltuples REAL DEFAULT -1, reltoastrelid INT DEFAULT 0,
    relpersistence TEXT DEFAULT 'p', relchecks INT DEFAULT 0, relhasrules BOOL DEFAULT 0, relhastriggers BOOL DEFAULT 0,
    relhassubclass BOOL DEFAULT 0, relrowsecurity BOOL DEFAULT 0, relforcerowsecurity BOOL DEFAULT 0,
    relreplident TEXT DEFAULT 'd', relispartition BOOL DEFAULT 0, relacl TEXT, reloptions TEXT, relpartbound TEXT);
CREATE TABLE pg_catalog.pg_attribute (
    attrelid INT, attnum INT, attname TEXT, atttypid INT, attlen INT, atttypmod INT, attnotnull BOOL, atthasdef BOOL,
    attndims INT DEFAULT 0, attstorage TEXT DEFAULT 'p', attcompression TEXT DEFAULT '', attstattarget INT DEFAULT -1,
    attidentity TEXT DEFAULT '', attgenerated TEXT DEFAULT '', attisdropped BOOL DEFAULT 0, attislocal BOOL DEFAULT 1,
    attinhcount INT DEFAULT 0, attcollation INT DEFAULT 0, attacl TEXT, attoptions TEXT, attfdwoptions TEXT,
    PRIMARY KEY (attrelid, attnum));
CREATE TABLE pg_catalog.pg_attrdef (adrelid INT, adnum INT, adbin TEXT, oid INT DEFAULT 0);
CREATE TABLE pg_catalog.pg_description (objoid INT, objsubid INT, description TEXT, classoid INT DEFAULT 1259);
CREATE TABLE pg_catalog.pg_index (
    indexrelid INT, indrelid INT, indnatts INT, indnkeyatts INT, indkey TEXT, indoption TEXT, indclass TEXT,
    indisunique BOOL DEFAULT 1, indisprimary BOOL DEFAULT 1, indisclustered BOOL DEFAULT 0, indisvalid BOOL DEFAULT 1,
    indimmediate BOOL DEFAULT 1, indisreplident BOOL DEFAULT 0,
    indisexclusion BOOL DEFAULT 0, indnullsnotdistinct BOOL DEFAULT 0, indexprs TEXT,
    indpred TEXT);
CREATE TABLE pg_catalog.pg_constraint (
    oid INT, conname TEXT, connamespace INT, conrelid INT, conindid INT, conkey TEXT, contype TEXT DEFAULT 'p',
    condeferrable BOOL DEFAULT 0, condeferred BOOL DEFAULT 0, convalidated BOOL DEFAULT 1, contypid INT DEFAULT 0,
    conparentid INT DEFAULT 0, confrelid INT DEFAULT 0, confupdtype TEXT, confdeltype TEXT, confmatchtype TEXT,
    confkey TEXT, conbin TEXT);

CREATE TABLE pg_catalog.pg_am (oid INT, amname TEXT);
INSERT INTO pg_am VALUES (1, 'lsm');

-- Tarn has none of these.
CREATE TABLE pg_catalog.pg_auth_members (roleid INT, member INT);
CREATE TABLE pg_catalog.pg_collation (oid INT, collname TEXT, collnamespace INT);
CREATE TABLE pg_catalog.pg_depend (classid INT, objid INT, objsubid INT, refclassid INT, refobjid INT, refobjsubid INT, deptype TEXT);
CREATE TABLE pg_catalog.pg_enum (oid INT, enumtypid INT, enumsortorder REAL, enumlabel TEXT);
CREATE TABLE pg_catalog.pg_extension (oid INT, extname TEXT, extnamespace INT, extversion TEXT);
CREATE TABLE pg_catalog.pg_inherits (inhrelid INT, inhparent INT, inhseqno INT, inhdetachpending BOOL);
CREATE TABLE pg_catalog.pg_matviews (schemaname TEXT, matviewname TEXT, definition TEXT);
CREATE TABLE pg_catalog.pg_opclass (oid INT, opcname TEXT, opcdefault BOOL);
CREATE TABLE pg_catalog.pg_policy (oid INT, polname TEXT, polrelid INT, polcmd TEXT, polpermissive BOOL, polroles TEXT, polqual TEXT, polwithcheck TEXT);
CREATE TABLE pg_catalog.pg_proc (
    oid INT, proname TEXT, pronamespace INT, proowner INT, prokind TEXT, prorettype INT, proargtypes TEXT,
    proallargtypes TEXT, proargmodes TEXT, proargnames TEXT);
CREATE TABLE pg_catalog.pg_publication (oid INT, pubname TEXT, puballtables BOOL);
CREATE TABLE pg_catalog.pg_publication_namespace (pnpubid INT, pnnspid INT);
CREATE TABLE pg_catalog.pg_publication_rel (prpubid INT, prrelid INT, prqual TEXT, prattrs TEXT);
CREATE TABLE pg_catalog.pg_rewrite (oid INT, rulename TEXT, ev_class INT, ev_enabled TEXT);
CREATE TABLE pg_catalog.pg_sequence (seqrelid INT, seqstart INT, seqincrement INT, seqmax INT, seqmin INT, seqcache INT, seqcycle BOOL);
CREATE TABLE pg_catalog.pg_shdescription (objoid INT, classoid INT, description TEXT);
CREATE TABLE pg_catalog.pg_statistic_ext (oid INT, stxrelid INT, stxname TEXT, stxnamespace INT, stxstattarget INT, stxkind TEXT);
CREATE TABLE pg_catalog.pg_tablespace (oid INT, spcname TEXT);
CREATE TABLE pg_catalog.pg_trigger (oid INT, tgrelid INT, tgname TEXT, tgenabled TEXT, tgisinternal BOOL, tgconstraint INT);

CREATE VIEW pg_catalog.pg_user AS SELECT rolname AS usename, oid AS usesysid, rolsuper AS usesuper FROM pg_roles;
CREATE VIEW pg_catalog.pg_tables AS
    SELECT nspname AS schemaname, relname AS tablename, _fact('user', '') AS tableowner
    FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r';
CREATE VIEW pg_catalog.pg_views AS
    SELECT nspname AS schemaname, relname AS viewname, _fact('user', '') AS viewowner, _fact('view', c.oid) AS definition
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'v';

CREATE TABLE information_schema.schemata (catalog_name TEXT DEFAULT 'tarn', schema_name TEXT);
CREATE TABLE information_schema.tables (table_catalog TEXT DEFAULT 'tarn', table_schema TEXT, table_name TEXT, table_type TEXT);
CREATE TABLE information_schema.columns (
    table_catalog TEXT DEFAULT 'tarn', table_schema TEXT, table_name TEXT, column_name TEXT, ordinal_position INT,
    column_default TEXT, is_nullable TEXT, data_type TEXT, udt_name TEXT, numeric_precision INT, numeric_scale INT,
    character_maximum_length INT);
CREATE TABLE information_schema.table_constraints (
    constraint_schema TEXT, constraint_name TEXT, table_schema TEXT, table_name TEXT, constraint_type TEXT DEFAULT 'PRIMARY KEY');
CREATE TABLE information_schema.key_column_usage (
    constraint_schema TEXT, constraint_name TEXT, table_schema TEXT, table_name TEXT, column_name TEXT, ordinal_position INT);
