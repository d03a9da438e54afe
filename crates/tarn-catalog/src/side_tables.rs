//! Tables that hold another table's working state. They lie under its `_tarn/state/`, and so move and go with it.

use tarn_table::{ErrorKind, Result, Table, TableDefinition};

use crate::place::Place;
use crate::{Catalog, TableName};

impl Catalog {
    async fn side_folder(&self, owner: &TableName) -> Result<Place> {
        Ok(self.folder_of(owner).await?.join("_tarn").join("state"))
    }

    /// It is made if it is missing. Callers must take turns.
    pub async fn side_table(
        &self,
        owner: &TableName,
        name: &str,
        definition: TableDefinition,
    ) -> Result<Table> {
        let (storage, name) =
            (self.side_folder(owner).await?.join(name).storage()?, format!("{owner}$state_{name}"));
        match Table::open(&name, storage.clone(), self.runtime.clone()).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Table::create(&name, storage, self.runtime.clone(), definition).await
            }
            opened => opened,
        }
    }

    pub async fn drop_side_tables(&self, owner: &TableName, except: &[String]) -> Result<()> {
        let folder = self.side_folder(owner).await?;
        for name in folder.folders().await?.iter().filter(|name| !except.contains(name)) {
            folder.join(name).remove_folder(self.runtime.new_id()).await?;
        }
        Ok(())
    }
}
