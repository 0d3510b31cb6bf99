//! The descriptions of benchmarks that agents have sent, so that other agents need not.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use fleetmark_proto::v1::{
    Benchmark, CatalogueFound, FindCatalogue, Hello, catalogues_server::Catalogues,
};
use prost::Message;
use tonic::{Request, Response, Status};

/// A fleet has one for each version of its agents. Any past these is sent whole each time.
const MAX_CATALOGUES: usize = 64;
const MAX_CATALOGUE_BYTES: usize = 256 << 10;
const MAX_DIGEST_BYTES: usize = 64;

/// By digest, and then by name.
type Known = HashMap<String, HashMap<String, Benchmark>>;

#[derive(Clone, Default)]
pub struct CatalogueService(Arc<Mutex<Known>>);

impl CatalogueService {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the descriptions of a Hello that has them, and gives them to one that does not.
    pub fn complete(&self, hello: &mut Hello) -> tonic::Result<()> {
        let mut known = self.known();
        let has_room = known.len() < MAX_CATALOGUES && hello.encoded_len() <= MAX_CATALOGUE_BYTES;
        let offers = hello.offers.iter_mut().chain(&mut hello.later_offers);
        let benchmarks = offers.filter_map(|offer| offer.benchmark.as_mut());
        if hello.names_only {
            // A coordinator that has restarted since the agent asked has forgotten.
            let unknown = || Status::unavailable("the agent's catalogue is not known here");
            let mut described = known.get(&hello.catalogue).ok_or_else(unknown)?.clone();
            for benchmark in benchmarks {
                *benchmark = described.remove(&benchmark.name).ok_or_else(unknown)?;
            }
        } else if has_room && (1..=MAX_DIGEST_BYTES).contains(&hello.catalogue.len()) {
            let described = || benchmarks.map(|it| (it.name.clone(), it.clone())).collect();
            known
                .entry(hello.catalogue.clone())
                .or_insert_with(described);
        }
        Ok(())
    }
}

#[tonic::async_trait]
impl Catalogues for CatalogueService {
    async fn find(
        &self,
        request: Request<FindCatalogue>,
    ) -> tonic::Result<Response<CatalogueFound>> {
        match self.known().contains_key(&request.get_ref().catalogue) {
            true => Ok(Response::new(CatalogueFound {})),
            false => Err(Status::not_found("no agent has described this catalogue")),
        }
    }
}

#[cfg(test)]
mod tests {
    use fleetmark_proto::v1::Offer;

    use super::*;
    use crate::testing::catalogue;

    fn hello(digest: &str, names_only: bool) -> Hello {
        let offer = |benchmark: Benchmark| Offer {
            unavailable: format!("no {}", benchmark.name),
            benchmark: Some(match names_only {
                true => Benchmark {
                    name: benchmark.name,
                    ..Benchmark::default()
                },
                false => benchmark,
            }),
            between_hosts: None,
        };
        Hello {
            offers: catalogue(2).into_iter().map(offer).collect(),
            catalogue: digest.into(),
            names_only,
            ..Hello::default()
        }
    }

    #[test]
    fn a_hello_with_only_names_gets_the_descriptions_of_an_earlier_one() {
        let (service, mut short) = (CatalogueService::default(), hello("a", true));
        let refusal = service.complete(&mut short).unwrap_err();
        assert_eq!(refusal.code(), tonic::Code::Unavailable);
        service.complete(&mut hello("a", false)).unwrap();
        service.complete(&mut short).unwrap();
        assert_eq!(short.offers, hello("a", false).offers);
    }

    #[test]
    fn only_so_many_are_kept() {
        let service = CatalogueService::default();
        for number in 0..2 * MAX_CATALOGUES {
            service
                .complete(&mut hello(&number.to_string(), false))
                .unwrap();
        }
        assert_eq!(service.known().len(), MAX_CATALOGUES);
    }
}
